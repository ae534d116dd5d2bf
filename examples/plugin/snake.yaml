operator: com.example.Snake
attributes:
  epsilon: float = 1e-9
inputs:
  x: T[batch, channels, length]
  alpha: T[channels]
outputs:
  y: T[batch, channels, length]
kernel: snake(x, alpha, y, batch * channels * length, channels, length, epsilon)
grid: ceildiv(batch * channels * length, 256)
block: 256
source: |
  __global__ void snake(const T *x, const T *alpha, T *y, long n, int channels, int length, float eps) {
    long i = blockIdx.x * 256l + threadIdx.x;
    if (i >= n) return;
    float a = alpha[i / length % channels], s = sinf(a * x[i]);
    y[i] = x[i] + s * s / (a + eps);
  }
