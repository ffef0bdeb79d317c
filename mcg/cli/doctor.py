from mcg.errors import UserError


def run() -> None:
    """Show how the fused ops were built, and check each against its reference on every device."""
    try:
        from mcg.doctor import examine
    except ImportError as error:
        raise UserError(str(error)) from error

    mends = []
    for finding in examine():
        verdict = "  FAILED" if finding.mend else ""
        print(f"{finding.subject:24}{finding.detail}{verdict}", flush=True)
        if finding.mend and finding.mend not in mends:
            mends.append(finding.mend)
    if mends:
        raise UserError(".\n".join(mends) + ".")
    print("Every op agrees with its reference.")
