# The concepts that addition and multiplication define alike. Each task's file adds its columns and
# the lists that differ. The first tag is the kind of concept.

# Operands and their digits, each tested against the other
a: {related: [a_units, a_tens], tags: [operand]}
b: {related: [b_units, b_tens], tags: [operand]}
a_units: {value: a % 10, related: [a], tags: [operand digit]}
a_tens: {value: a // 10, related: [a], tags: [operand digit]}
b_units: {value: b % 10, related: [b], tags: [operand digit]}
b_tens: {value: b // 10, related: [b], tags: [operand digit]}

# The answer
answer: {related: [a, b], tags: [answer]}
ans_units: {value: answer % 10, tags: [answer digit]}
ans_tens: {value: answer // 10 % 10, tags: [answer digit]}
ans_hundreds: {value: answer // 100 % 10, tags: [answer digit]}

# The written algorithm: a column's sum, plus the carry that arrives, gives the next carry
running_sum_units: {value: column_sum_units, tags: [running sum]}
running_sum_tens: {value: column_sum_tens + carry_units, tags: [running sum]}
carry_units: {value: running_sum_units // 10, tags: [carry]}
carry_tens: {value: running_sum_tens // 10, tags: [carry]}

# Functions of the operands
max_operand: {value: "max(a, b)", related: [a, b], tags: [operand function]}
min_operand: {value: "min(a, b)", related: [a, b], tags: [operand function]}
operand_diff: {value: a - b, related: [a, b], tags: [operand function]}
operand_abs_diff: {value: abs(a - b), related: [a, b], tags: [operand function]}

# Properties, which have no related concepts
a_parity: a % 2
b_parity: b % 2
ans_parity: answer % 2
parity_match: a_parity == b_parity
parity_xor: (a + b) % 2
a_num_digits: len(str(a))
b_num_digits: len(str(b))
ans_num_digits: len(str(answer))
a_magnitude_tier: a_num_digits if a else 0
b_magnitude_tier: b_num_digits if b else 0
ans_magnitude_tier: ans_num_digits if answer else 0
a_is_zero: a == 0
b_is_zero: b == 0
ans_is_zero: answer == 0
ans_ends_in_zero: ans_units == 0
a_eq_b: a == b
larger_operand: sign(a - b)
both_zero: a == 0 and b == 0
both_one: a == 1 and b == 1
either_zero: a == 0 or b == 0
either_one: a == 1 or b == 1

# Joint concepts
a_tens__b_tens: {joint: [a_tens, b_tens]}
a_tens__b_units: {joint: [a_tens, b_units]}
a_units__b_tens: {joint: [a_units, b_tens]}
a_units__b_units: {joint: [a_units, b_units]}
carry_units__ans_units: {joint: [carry_units, ans_units]}
carry_units__column_sum_units: {joint: [carry_units, column_sum_units]}
a_tens__b_tens__ans_tens: {joint: [a_tens, b_tens, ans_tens]}
a_tens__b_tens__carry_units: {joint: [a_tens, b_tens, carry_units]}
a_units__b_units__ans_tens: {joint: [a_units, b_units, ans_tens]}
