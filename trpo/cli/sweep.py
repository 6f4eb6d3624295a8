def run_job(train, settings, launch):
    return train(settings | {"run_dir": launch.runtime.output_dir})
