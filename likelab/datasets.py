"""Small public data sets, for examples."""

from importlib.resources import files

import pandas as pd


def _read(name: str) -> pd.DataFrame:
    with files("likelab").joinpath("data", f"{name}.csv").open("rb") as source:
        return pd.read_csv(source)


def olympics() -> pd.DataFrame:
    """The winning times of the men's 100 m, 1896 to 2012, with the 1906 games.

    Returns
    -------
    DataFrame
        ``year`` and ``seconds``.

    Examples
    --------
    >>> lk.datasets.olympics().shape
    (28, 2)
    """
    return _read("olympics")


def puromycin() -> pd.DataFrame:
    """An enzyme's reaction rate in cells treated with puromycin.

    From Treloar (1974), through Bates and Watts (1988) and R's ``datasets``.

    Returns
    -------
    DataFrame
        The substrate's concentration ``conc``, and the ``rate``.

    Examples
    --------
    >>> lk.datasets.puromycin().shape
    (12, 2)
    """
    return _read("puromycin")


def port_pirie() -> pd.DataFrame:
    """Annual maxima of the sea level at Port Pirie.

    From Tawn (1993) and Coles (2001), through R's ``evd``.

    Returns
    -------
    DataFrame
        ``sea_level``, in metres.

    Examples
    --------
    >>> lk.datasets.port_pirie().shape
    (65, 1)
    """
    return _read("port_pirie")


def mtcars() -> pd.DataFrame:
    """The transmission, weight and power of 32 cars.

    From Henderson and Velleman (1981), through R's ``datasets``.

    Returns
    -------
    DataFrame
        ``am``, which is 1 for a manual transmission; the weight ``wt``; and the power ``hp``.

    Examples
    --------
    >>> lk.datasets.mtcars().shape
    (32, 3)
    """
    return _read("mtcars")
