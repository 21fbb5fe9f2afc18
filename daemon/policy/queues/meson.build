policy_queues = declare_dependency(dependencies: policy_model, link_with: static_library('queues',
  'action_queue.c',
  'waitlist.c',
  c_args: strict, dependencies: policy_model))
