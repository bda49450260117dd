"""Why a trace is flushed, and what a user can do about it. docs/flushes.md lists the same."""

REMEDIES = {
    "read": "Keep the value as a tensor (torch.where instead of if) and read it later or less "
    "often.",
    "op": "Move this op out of the hot loop, or use one that can be deferred, such as torch.where "
    "instead of indexing by a mask.",
    "write": "Write into a fresh tensor, or do this write before the ops that read the old values.",
    "shared": "Clone tensors that come from NumPy, DLPack or shared memory, and export results "
    "once, at the end.",
    "autograd": "Read .grad or tangents less often, and set requires_grad before the loop.",
    "explicit": "Remove this torchy.flush(), unless it is there to time the code.",
    "limit": "Nothing needs to change: this flush keeps the trace and its memory bounded.",
    "setting": "Change global settings, such as the default dtype or the thread count, once at "
    "the start.",
    "fork": "Start worker processes once (persistent_workers=True in a DataLoader).",
}


def remedy_for(reason: str) -> str:
    """A saved report may come from a release that has more reasons."""
    return REMEDIES.get(reason, "This release of Torchy does not know this reason.")
