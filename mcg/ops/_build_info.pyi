compiler: str
torch: str
nvcc: str  # empty where the CUDA library was not built
cuda_architectures: str
