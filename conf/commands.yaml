# @package hydra
# How Hydra itself behaves. The trainer owns the run folder, so Hydra writes nothing there.
output_subdir: null
run:
  dir: .
sweep:
  dir: ${trpo.sweep_folder:${oc.select:run_dir,null},${now:%Y-%m-%d_%H-%M-%S_%f}}
  subdir: ${trpo.job_folder:${hydra.overrides.task}}
callbacks:
  sweep:
    _target_: trpo.cli.sweep.Sweep
help:
  app_name: trpo-train
  template: |
    Train a policy with TRPO.

      env=CartPole                              a preset
      env=Reacher-v5 total_steps=2e5            any gymnasium id
      env=my_envs:Arm env.kwargs.links=3        a class, a factory or an id in your module
      env=Hopper run_dir=runs/hop               the same command again resumes
      -m env=Hopper algo.max_kl=0.01,0.03       a sweep
      -m seed=0,1,2,3 hydra/launcher=joblib     a sweep on all cores
      env=Arm --config-dir presets              a preset of your own, presets/env/Arm.yaml
      env=Hopper --cfg job                      print the settings of a preset

    ${trpo.settings_help:}
    --hydra-help lists Hydra's own flags.
