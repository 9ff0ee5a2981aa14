-- Content lives apart from its index, so that asking whether an object exists reads few pages.
CREATE TABLE contents (
    id   INTEGER PRIMARY KEY,
    data BLOB NOT NULL
) STRICT;

-- A split object's content is the digests of its parts, which are objects themselves.
CREATE TABLE objects (
    digest  BLOB PRIMARY KEY,
    split   INTEGER NOT NULL,
    content INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- `subtree` is the root of the largest perfect Merkle tree that ends at this entry.
CREATE TABLE log (
    position INTEGER PRIMARY KEY,
    body     BLOB NOT NULL,
    hash     BLOB NOT NULL,
    subtree  BLOB NOT NULL
) STRICT;

-- Derived from the log by the caller, in the transaction that appends to it.
CREATE TABLE derived (
    space TEXT NOT NULL,
    key   TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (space, key)
) STRICT, WITHOUT ROWID;
