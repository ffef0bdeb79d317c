from mcg.errors import UserError


def run() -> None:
    """Show how the fused ops were built, and check each against its reference on every device."""
    try:
        from mcg.doctor import examine
    except ImportError as error:
        raise UserError(str(error)) from error

    fixes = []
    for finding in examine():
        verdict = "  FAILED" if finding.fix else ""
        print(f"{finding.subject:24}{finding.detail}{verdict}", flush=True)
        if finding.fix and finding.fix not in fixes:
            fixes.append(finding.fix)
    if fixes:
        raise UserError(".\n".join(fixes) + ".")
    print("Every op agrees with its reference.")
