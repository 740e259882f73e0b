# With shared.yaml: the 51 concepts of addition and their 20 lists (Tables 9 and 11 of the paper).

column_sum_units: {value: a_units + b_units, related: [a_units, b_units], tags: [column sum]}
column_sum_tens: {value: a_tens + b_tens, related: [a_tens, b_tens], tags: [column sum]}
a_units__b_units__ans_units: {joint: [a_units, b_units, ans_units]}

running_sum_units: {related: [a_units, b_units]}
running_sum_tens: {related: [a_tens, b_tens, running_sum_units, carry_units]}
carry_tens: {related: [a_tens, b_tens, column_sum_tens, carry_units]}
ans_hundreds: {related: [a, b, carry_tens]}

# The six core concepts
a: {tags: [operand, core]}
b: {tags: [operand, core]}
answer: {tags: [answer, core]}
ans_units:
  related: [a, b, a_units, b_units, column_sum_units, carry_units]
  tags: [answer digit, core]
ans_tens:
  related: [a, b, a_tens, b_tens, column_sum_tens, carry_units, carry_tens]
  tags: [answer digit, core]
carry_units:
  related: [a_units, b_units, column_sum_units]
  tags: [carry, core]
