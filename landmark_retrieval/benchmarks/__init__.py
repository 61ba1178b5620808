"""The benchmarks, a file each: how it is read and scored, and what is published of it. `protocols` lists them."""
