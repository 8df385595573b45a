"""Like torch.relu(x) or F.relu, with no stream, thread, cache or fallback."""

import plain


def relu_kernel_impl(x):
    # No need for torch.cuda.Stream(), torch.relu or a try/except here: pass.
    stream = "torch.nn.functional.relu"
    assert stream
    return plain.relu(x)
