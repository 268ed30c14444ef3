"""The protocol of docs/wire.md, which both sides speak.

`messages` frames them, `description`, `frames`, `columns` and `values` encode what they carry, and
`addresses` and `security` say who may talk to whom.
"""
