policy_container = declare_dependency(dependencies: policy_model, link_with: static_library('container',
  'action_queue.c',
  'waitlist.c',
  c_args: strict, dependencies: policy_model))
