"""The assessment behind ``overparam audit``, and its page."""

from overparam.report._assessment import Assessment
from overparam.report._finding import Finding
from overparam.report._page import SavedAudit, claim_folder, write_report

__all__ = ["Assessment", "Finding", "SavedAudit", "claim_folder", "write_report"]
