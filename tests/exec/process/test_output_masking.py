from hypothesis import given
from hypothesis import strategies as st

from kxm_exec.process import mask_secrets
from kxm_exec.process.output_masking import StreamMasker

TEXT = st.text('abé"', max_size=12)


@given(st.lists(TEXT, max_size=3), st.lists(TEXT), st.integers(1, 9))
def test_any_chunk_size_masks_like_the_whole_text(secrets, words, chunk_size):
    text = "".join([*words, *secrets, *words])
    data, masker = text.encode(), StreamMasker(secrets)
    chunks = [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]
    masked = b"".join(map(masker.mask_chunk, chunks)) + masker.mask_chunk(b"", is_final=True)
    assert masked.decode() == mask_secrets(text, secrets)


def test_only_a_possible_secret_prefix_is_delayed():
    masker = StreamMasker(["hunter2-hunter2"])
    assert masker.mask_chunk(b"a whole line\n") == b"a whole line\n"
    assert masker.mask_chunk(b"the hunt") == b"the "
    assert masker.mask_chunk(b"ing season\n") == b"hunting season\n"
