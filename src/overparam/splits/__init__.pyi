from ._equal_rows import label_duplicates as label_duplicates
from ._folds import Fold as Fold
from ._folds import LeakFreeSplit as LeakFreeSplit
from ._folds import as_splitter as as_splitter
from ._folds import group_labels as group_labels
from ._folds import twin_labels as twin_labels
from ._folds import uses_groups as uses_groups
