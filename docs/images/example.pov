// The editor's example, src/pacsrnet/demo/static/example.jpg. Render it with POV-Ray 3.7:
//   povray example.pov +W1500 +H1000 +A0.25 +R2 -D
#version 3.7;
global_settings {
  assumed_gamma 1
  radiosity { count 60 error_bound 0.7 recursion_limit 1 pretrace_start 0.08 pretrace_end 0.01 nearest_count 10 }
}
#default { finish { ambient 0 diffuse 0.85 } }
camera { location <0, 6.2, -9.6> look_at <0.2, 0.2, 0> angle 38 right x * 1.5 }
sky_sphere { pigment { rgb <0.25, 0.31, 0.42> } }
light_source { <-66, 58, 12> rgb <1.62, 1.5, 1.3> area_light x * 2, z * 2, 5, 5 circular orient adaptive 1 jitter }

// Paving, each slab with its own shade and grain.
#declare Draws = seed(4);
plane { y, -0.012 pigment { srgb <0.55, 0.5, 0.44> } }
union {
  #for (Row, -6, 16) #for (Column, -11, 6)
    #local Shade = 0.95 + 0.07 * rand(Draws);
    box {
      <0.012, -0.1, 0.012>, <1.588, 0, 1.038>
      texture {
        pigment {
          average pigment_map {
            [granite scale 0.35 color_map { [0 srgb <0.88, 0.83, 0.74> * Shade] [1 srgb <0.62, 0.56, 0.48> * Shade] }]
            [wrinkles scale 0.9 color_map { [0 srgb <0.88, 0.84, 0.77> * Shade] [1 srgb <0.74, 0.67, 0.57> * Shade] }]
          }
        }
        normal { granite 0.1 scale 0.25 }
        translate 50 * <rand(Draws), 0, rand(Draws)>
      }
      translate <1.6 * Column + 0.8 * mod(Row, 2), 0, 1.05 * Row>
    }
  #end #end
  rotate y * 24
}

// A glazed vase.
lathe {
  cubic_spline 13,
  <0, -0.1>, <0.26, 0>, <0.44, 0.35>, <0.56, 0.85>, <0.42, 1.3>, <0.19, 1.6>, <0.18, 1.85>, <0.28, 2.02>,
  <0.24, 2.03>, <0.14, 1.85>, <0.14, 1.6>, <0, 1.2>, <0, 1>
  sturm
  pigment { wrinkles scale <0.4, 1.2, 0.4> color_map { [0 srgb <0.05, 0.42, 0.55>] [1 srgb <0.2, 0.66, 0.7>] } }
  finish { specular 0.7 roughness 0.004 }
  translate <-2.35, 0, 0.7>
}

// A beach ball.
sphere {
  0, 0.58
  pigment {
    radial frequency 2
    color_map {
      [0.25 srgb <0.9, 0.2, 0.16>] [0.25 srgb 0.95] [0.5 srgb 0.95] [0.5 srgb <0.98, 0.74, 0.12>]
      [0.75 srgb <0.98, 0.74, 0.12>] [0.75 srgb 0.95]
    }
  }
  finish { specular 0.4 roughness 0.01 }
  rotate <-25, 20, 30> translate <-0.5, 0.58, -2.25>
}

// A traffic cone.
union {
  superellipsoid { <0.3, 0.15> scale <0.55, 0.045, 0.55> translate y * 0.045 }
  cone { y * 0.05, 0.42, y * 1.7, 0.075 }
  pigment {
    gradient y scale 1.75
    color_map { [0.42 srgb <0.97, 0.4, 0.1>] [0.42 srgb 0.95] [0.62 srgb 0.95] [0.62 srgb <0.97, 0.4, 0.1>] }
  }
  finish { specular 0.25 roughness 0.02 }
  rotate y * 35 translate <1.3, 0, 1.6>
}
