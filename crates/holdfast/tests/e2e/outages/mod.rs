//! Partitions and failures.
