// A fault for each tool of compute-sanitizer, which shows whether it works on this machine.
// The argument names the tool.

#include <cstring>

__global__ void overrun(int *numbers) { numbers[threadIdx.x + 1] = 1; }

__global__ void race(int *numbers) {
  __shared__ volatile int passed[64];
  passed[threadIdx.x] = threadIdx.x;
  numbers[threadIdx.x] = passed[63 - threadIdx.x];
}

int main(int, char **arguments) {
  int *numbers;
  if (cudaMalloc(&numbers, 64 * sizeof(int)) != cudaSuccess) return 1;
  if (std::strcmp(arguments[1], "memcheck") == 0) {
    overrun<<<1, 64>>>(numbers);
  } else {
    race<<<1, 64>>>(numbers);
  }
  cudaDeviceSynchronize();
}
