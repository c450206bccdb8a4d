"""The Merkle tree of RFC 6962 section 2.1, with the proof checks of RFC 9162. Indexes start at 0."""

from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from itertools import pairwise

from eventlog.errors import EventLogError
from eventlog.store.hashing import node

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()


class BadProof(EventLogError):
    """A signature, a proof or a copy that failed its check."""


class Frontier:
    """Enough of a growing tree to give its root: one complete subtree for each set bit of its size."""

    def __init__(self, size: int = 0, subtrees: Sequence[bytes] = ()) -> None:
        self.size = size
        self._subtrees = list(subtrees)

    def add(self, leaf: bytes) -> None:
        carry = self.size
        while carry & 1:
            leaf, carry = node(self._subtrees.pop(), leaf), carry >> 1
        self._subtrees.append(leaf)
        self.size += 1

    def root(self) -> bytes:
        root = self._subtrees[-1] if self._subtrees else EMPTY_ROOT
        for left in reversed(self._subtrees[:-1]):
            root = node(left, root)
        return root


class Tree:
    """A tree that can give proofs. `subtree(low, high)` is the hash of a complete subtree, without the leaf `high`."""

    def __init__(self, subtree: Callable[[int, int], bytes]) -> None:
        self._subtree = cache(subtree)

    def frontier(self, size: int) -> Frontier:
        """The tree as it was at a size, ready to grow on."""
        ends = sorted({size >> bit << bit for bit in range(size.bit_length() + 1)})
        return Frontier(size, [self._subtree(low, high) for low, high in pairwise(ends)])

    def root(self, size: int) -> bytes:
        return self.frontier(size).root()

    def prove_inclusion(self, index: int, size: int) -> list[bytes]:
        low, high, proof = 0, size, []
        while high - low > 1:
            middle = _split(low, high)
            proof.append(self._hash(middle, high) if index < middle else self._hash(low, middle))
            low, high = (low, middle) if index < middle else (middle, high)
        return proof[::-1]

    def prove_consistency(self, old_size: int, size: int) -> list[bytes]:
        low, high, proof = 0, size, []
        while old_size and high != old_size:
            middle = _split(low, high)
            proof.append(self._hash(middle, high) if old_size <= middle else self._hash(low, middle))
            low, high = (low, middle) if old_size <= middle else (middle, high)
        return [self._hash(low, high), *proof[::-1]] if low else proof[::-1]

    def _hash(self, low: int, high: int) -> bytes:
        width = high - low
        if width.bit_count() > 1:
            middle = _split(low, high)
            return node(self._hash(low, middle), self._hash(middle, high))
        return self._subtree(low, high)


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    if not 0 <= index < size or _climb(leaf, index, size - 1, proof)[1] != root:
        raise BadProof("the proof does not lead to the checkpoint")


def check_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> None:
    if old_size in (0, size):
        holds = not proof and old_root == (root if old_size == size else EMPTY_ROOT)
    elif holds := bool(proof) and 0 < old_size < size:
        start, *path = [old_root, *proof] if old_size.bit_count() == 1 else proof
        index, last = old_size - 1, size - 1
        while index & 1:
            index, last = index >> 1, last >> 1
        holds = _climb(start, index, last, path) == (old_root, root)
    if not holds:
        raise BadProof("the later checkpoint does not extend the earlier one")


def _climb(start: bytes, index: int, last: int, proof: Sequence[bytes]) -> tuple[bytes, bytes]:
    """From a node up to the top: the root of the tree that ends at the node, and of the whole tree."""
    old = new = start
    for sibling in proof:
        if last == 0 or len(sibling) != HASH_BYTES:
            raise BadProof("the proof is too long for its tree, or contains something that is not a hash")
        if index & 1 or index == last:
            old, new = node(sibling, old), node(sibling, new)
            while index and not index & 1:  # On the right edge, a node with no sibling moves up as it is.
                index, last = index >> 1, last >> 1
        else:
            new = node(new, sibling)
        index, last = index >> 1, last >> 1
    if last:
        raise BadProof("the proof is too short for its tree")
    return old, new


def _split(low: int, high: int) -> int:
    """The left half is the largest power of two below the width."""
    return low + (1 << (high - low - 1).bit_length() - 1)
