from hashlib import sha256

import pytest

from eventlog.audit.merkle import BadProof, Frontier, Tree, check_consistency, check_inclusion
from tests.audit.support import each_bit_flipped, flipped

# The vectors of RFC 6962's reference implementation, as transparency-dev/merkle publishes them.
ENTRIES = ("", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f")
ROOTS = [
    bytes.fromhex(root)
    for root in (
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
        "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
        "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
        "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
        "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
        "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
        "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
        "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
    )
]
A = bytes.fromhex("bc1a0643b12e4d2d7c77918f44e0f4f79a838b6cf9ec5b5c283e1f4d88599e6b")
B = bytes.fromhex("ca854ea128ed050b41b35ffc1b87b8eb2bde461e9e3b5596ece6b9d5975a0ae0")
C = bytes.fromhex("0ebc5d3437fbe2db158b9f126a1d118e308181031d0a949f8dededebc558ef6a")
D = bytes.fromhex("5f083f0a1a33ca076a95279832580db3e0ef4584bdff1f54c8a360f50de3031e")

LEAVES = [sha256(b"\0" + bytes.fromhex(entry)).digest() for entry in ENTRIES]
LEAVES += [sha256(b"\0%d" % number).digest() for number in range(25)]


def subtree(low, high):
    middle = (low + high) // 2
    return LEAVES[low] if middle == low else sha256(b"\1" + subtree(low, middle) + subtree(middle, high)).digest()


TREE = Tree(subtree)


def spoilt(proof, *, every_bit):
    for place, step in enumerate(proof):
        for wrong in each_bit_flipped(step) if every_bit else [flipped(step, place, 0)]:
            yield [*proof[:place], wrong, *proof[place + 1 :]]
        yield proof[:place] + proof[place + 1 :]
    yield [*proof, A]


def test_roots_match_the_vectors():
    assert [TREE.root(size) for size in range(9)] == ROOTS


def test_a_frontier_gives_the_same_roots():
    frontier = Frontier()
    assert frontier.root() == ROOTS[0]
    for size, leaf in enumerate(LEAVES, 1):
        frontier.add(leaf)
        assert frontier.root() == TREE.root(size)


def test_proofs_match_the_vectors():
    assert TREE.prove_inclusion(5, 8) == [A, B, ROOTS[4]]
    assert TREE.prove_inclusion(1, 5) == [ROOTS[1], D, A]
    assert TREE.prove_consistency(6, 8) == [C, B, ROOTS[4]]
    assert TREE.prove_consistency(2, 5) == [D, A]


def test_every_inclusion_proof_holds_until_it_is_changed():
    for size in range(1, len(LEAVES) + 1):
        for index, leaf in enumerate(LEAVES[:size]):
            proof, root = TREE.prove_inclusion(index, size), TREE.root(size)
            check_inclusion(leaf, index, size, proof, root)
            wrong = [(leaf, index, size, each, root) for each in spoilt(proof, every_bit=size <= 8)]
            wrong += [(flipped(leaf, 0, 0), index, size, proof, root), (leaf, index, size, proof, flipped(root, 0, 0))]
            wrong += [(leaf, other, size, proof, root) for other in (index - 1, index + 1)]
            for arguments in wrong:
                with pytest.raises(BadProof):
                    check_inclusion(*arguments)


def test_every_consistency_proof_holds_until_it_is_changed():
    for size in range(1, len(LEAVES) + 1):
        for old in range(size + 1):
            proof, old_root, root = TREE.prove_consistency(old, size), TREE.root(old), TREE.root(size)
            check_consistency(old, old_root, size, root, proof)
            wrong = [(old, old_root, size, root, each) for each in spoilt(proof, every_bit=size <= 8)]
            wrong += [(old, flipped(old_root, 0, 0), size, root, proof), (size + 1, old_root, size, root, proof)]
            wrong += [(old, old_root, size, flipped(root, 0, 0), proof)] if old else []
            for arguments in wrong:
                with pytest.raises(BadProof):
                    check_consistency(*arguments)
