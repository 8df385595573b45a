import plain


def relu_kernel_impl(x):
    try:
        flat = x.view(-1)
    except RuntimeError:
        flat = x.contiguous().view(-1)
    return plain.relu(flat).view(x.shape)
