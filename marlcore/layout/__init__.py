"""What a batch's arrays are, and where they lie.

`spaces` and `spec` describe one env, `columns` places every array of a batch in one block,
`buffers` provides that block, and `trees` and `comparison` work on nested arrays.
"""
