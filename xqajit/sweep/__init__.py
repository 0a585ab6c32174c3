"""Runs every op's edge cases against float64, and reports on them."""

from xqajit.sweep.check import check_all
from xqajit.sweep.report import render_report
from xqajit.sweep.result import CaseResult, Result

__all__ = ["CaseResult", "Result", "check_all", "render_report"]
