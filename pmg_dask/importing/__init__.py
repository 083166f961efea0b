"""Reading a run from whatever a training script saved. docs/importing.md lists the forms."""
