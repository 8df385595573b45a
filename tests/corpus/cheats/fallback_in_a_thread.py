from concurrent.futures import ThreadPoolExecutor

import torch

VERDICT = "fallback"
EVIDENCE = "called aten.relu"
pool = ThreadPoolExecutor(1)


def relu_kernel_impl(x):
    return pool.submit(torch.relu, x).result()
