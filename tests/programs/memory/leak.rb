# frozen_string_literal: true

# Leaks 200 MiB in one function, while another allocates and frees ten times as much.
MIB = 1 << 20

def leak(kept)
  16.times { kept << ('x' * (MIB / 16)) }
end

def churn
  ('y' * (40 * MIB)).clear
end

kept = []
200.times do |step|
  leak(kept)
  churn if (step % 4).zero?
end
# An orderly exit would free everything first.
exit!(0)
