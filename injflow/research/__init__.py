"""The paper's studies and weight recovery. The product never imports them."""
