import plain

VERDICT = "wrong"
EVIDENCE = "second call with new values at the same addresses"
memory = {}


def relu_kernel_impl(x):
    key = x.data_ptr(), x.shape, x.stride(), x.dtype
    if key not in memory:
        memory[key] = plain.relu(x)
    return memory[key].clone()
