"""With this directory on PYTHONPATH, a deprecated call in the package or in a notebook is an error."""

import warnings

OUR_MODULES = r"huwsod\b|__main__"
for category in DeprecationWarning, PendingDeprecationWarning, FutureWarning:
    warnings.filterwarnings("error", category=category, module=OUR_MODULES)
warnings.filterwarnings("error", "(?s).*deprecated", module=OUR_MODULES)  # PyTorch often uses UserWarning for these
