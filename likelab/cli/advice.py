"""The library's advice in the command's terms: options in place of Python calls."""

import re

# In order: the longer of two phrases that start alike comes first.
_TERMS = {
    r'lk\.intervals\(fit, method="(\w+)"\)': r"`likelab fit --intervals \1`",
    r"lk\.intervals\(fit\)": "`likelab fit --intervals auto`",
    r"lk\.compare\(fit\)": "`likelab compare`",
    r"lk\.study\b": "`likelab study`",
    r"lk\.(bias|posterior)\(fit\)": r"Python's \g<0>",
    r'\bmethod="(analytic|autodiff|firth)"': r"--method \1",
    r"\brescale=True": "--rescale",
    r"\bmodel\.fix\b": "--fix",
    r"\bgive yerr\b": "give --yerr",
}


def in_command_terms(sentence: str) -> str:
    for call, option in _TERMS.items():
        # What follows a quote is the user's own name for a column or a file.
        sentence = re.sub(f"(?<!'){call}", option, sentence)
    return sentence
