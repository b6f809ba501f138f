"""Small public data sets, for examples."""

from importlib.resources import files

import pandas as pd


def _read(name: str) -> pd.DataFrame:
    with files("likelab").joinpath("data", f"{name}.csv").open("rb") as source:
        return pd.read_csv(source)


def olympics() -> pd.DataFrame:
    """The winning times of the men's 100 m, 1896 to 2012, with the 1906 games: ``year``, ``seconds``."""
    return _read("olympics")


def puromycin() -> pd.DataFrame:
    """An enzyme's reaction ``rate`` at substrate concentration ``conc``, in treated cells.

    From Treloar (1974), through Bates and Watts (1988) and R's ``datasets``.
    """
    return _read("puromycin")


def port_pirie() -> pd.DataFrame:
    """65 annual maxima of ``sea_level`` in metres. From Tawn (1993) and Coles (2001), through R's ``evd``."""
    return _read("port_pirie")


def mtcars() -> pd.DataFrame:
    """32 cars: manual transmission ``am``, weight ``wt`` and power ``hp``.

    From Henderson and Velleman (1981), through R's ``datasets``.
    """
    return _read("mtcars")
