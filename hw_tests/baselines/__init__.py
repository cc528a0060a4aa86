"""The paper's two benchmarks. They run on the shipped cores and links, so their bytes compare with ours."""
