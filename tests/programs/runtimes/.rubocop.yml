AllCops:
  TargetRubyVersion: 3.1
