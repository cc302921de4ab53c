"""Places: disks, web servers and buckets."""
