"""The benchmarks. ./bench/run starts them."""
