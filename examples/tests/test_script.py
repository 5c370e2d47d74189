def test_script(throughput, ray_cluster):
    throughput.script("train_script.py", ["--rows", 8000], train_s=10)
