# With shared.yaml: the 57 concepts of multiplication and their 26 lists (Tables 10 and 12).

partial_product_a_units_b_tens:
  value: a_units * b_tens
  related: [a_units, b_tens]
  tags: [partial product]
partial_product_a_tens_b_units:
  value: a_tens * b_units
  related: [a_tens, b_units]
  tags: [partial product]
partial_product_a_tens_b_tens:
  value: a_tens * b_tens
  related: [a_tens, b_tens]
  tags: [partial product]

column_sum_units:
  value: partial_product_units
  related: [partial_product_units]
  tags: [column sum]
column_sum_tens:
  value: partial_product_a_units_b_tens + partial_product_a_tens_b_units
  related: [partial_product_a_units_b_tens, partial_product_a_tens_b_units]
  tags: [column sum]
column_sum_hundreds:
  value: partial_product_a_tens_b_tens
  related: [partial_product_a_tens_b_tens]
  tags: [column sum]

running_sum_units:
  related: [partial_product_units]
running_sum_tens:
  related: [partial_product_a_units_b_tens, partial_product_a_tens_b_units, running_sum_units, carry_units]
running_sum_hundreds:
  value: column_sum_hundreds + carry_tens
  related: [partial_product_a_tens_b_tens, running_sum_tens, carry_tens]
  tags: [running sum]

carry_tens:
  related: [column_sum_tens, carry_units]
ans_tens:
  related: [a, b, a_tens, b_tens, partial_product_a_units_b_tens, partial_product_a_tens_b_units,
            column_sum_tens, carry_units, carry_tens]
ans_hundreds:
  related: [a, b, partial_product_a_tens_b_tens, column_sum_hundreds, carry_tens]
a_units__b_units__partial_product_units:
  joint: [a_units, b_units, partial_product_units]

# The six core concepts
a_units: {tags: [operand digit, core]}
a_tens: {tags: [operand digit, core]}
b_units: {tags: [operand digit, core]}
partial_product_units:
  value: a_units * b_units
  related: [a_units, b_units]
  tags: [partial product, core]
carry_units:
  related: [column_sum_units, partial_product_units]
  tags: [carry, core]
ans_units:
  related: [a, b, a_units, b_units, partial_product_units, column_sum_units, carry_units]
  tags: [answer digit, core]
