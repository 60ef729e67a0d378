"""cuBLAS outside any framework."""
