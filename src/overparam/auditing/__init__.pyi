from ._audit import audit as audit
from ._compare import compare as compare
from ._comparison import Comparison as Comparison
from ._fold_fits import fitted_copy as fitted_copy
from ._leave_one_out import LeaveOneOutPath as LeaveOneOutPath
from ._leave_one_out import leave_one_out as leave_one_out
from ._leave_one_out import leave_one_out_path as leave_one_out_path
from ._result import AuditResult as AuditResult
