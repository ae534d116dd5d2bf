// RUN: onnxc-opt --split-input-file --verify-diagnostics %s

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
// expected-error @+1 {{cannot take $i as one more axis}}
tile.program rows ["$i"] columns ["$i"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
// expected-error @+1 {{has a band, but no softmax}}
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] band 0 to "$i" {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    // expected-error @+1 {{needs a source if it is copied}}
    %a = tile.load copied 0 : !left
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared bf16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    // expected-error @+1 {{as f16}}
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared i8, rows by terms>
!right = !tile.tile<shared i8, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    // expected-error @+1 {{sums int8 in i32}}
    %after = tile.contract int8 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by features>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    // expected-error @+1 {{must be in the pipeline if its tile has terms}}
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  // expected-error @+1 {{needs a value of the kernel for each of its tiles}}
  tile.store %all as [2, 3] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  // expected-error @+1 {{exactly one use}}
  %unused = tile.zeros : !sums
  %zeros = tile.zeros : !sums
  %all = tile.pipeline carrying %zeros {
  ^bb0(%before: !sums):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    tile.yield %after : !sums
  } : (!sums) -> !sums
  tile.store %all as [2] : !sums
}

// -----

!left = !tile.tile<shared f16, rows by terms>
!right = !tile.tile<shared f16, columns by terms>
!sums = !tile.tile<registers f32, rows by columns>
tile.program rows ["$i"] columns ["$j"] terms ["$k"] features [] {
  %zeros = tile.zeros : !sums
  %none = tile.zeros : !tile.squares
  %all:2 = tile.pipeline carrying %zeros, %none {
  ^bb0(%before: !sums, %earlier: !tile.squares):
    %a = tile.load copied 0 from 0 : !left
    %b = tile.load copied 1 from 1 : !right
    %after = tile.contract f16 %a, %b into %before : (!left, !right, !sums) -> !sums
    // expected-error @+1 {{in rows by terms}}
    %later = tile.squares %b into %earlier as 4 : !right
    tile.yield %after, %later : !sums, !tile.squares
  } : (!sums, !tile.squares) -> (!sums, !tile.squares)
  tile.store %all#0 as [2] : !sums
}
