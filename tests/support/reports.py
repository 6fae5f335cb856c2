"""Small pasted reports."""

from vinstall.model.target import Target
from vinstall.reports.pasted import diagnose_report

SITE = "/srv/env/lib/python3.11/site-packages"


def report(packages="", error="", gpu="", driver=""):
    machine = f"GPU 0: {gpu}\n" * bool(gpu) + f"Nvidia driver version: {driver}\n" * bool(driver)
    return machine + "$ pip freeze\n" * bool(packages) + "".join(f"{p}\n" for p in packages.split()) + error


def diagnose(*args, **options):
    (diagnosis,) = diagnose_report(report(*args, **options), Target())
    return diagnosis


def raised(package, line):
    return f'Traceback (most recent call last):\n  File "{SITE}/{package}/__init__.py", line 1\n{line}\n'
