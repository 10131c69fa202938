<mujoco model="cart pendulum">
  <compiler angle="radian"/>
  <option integrator="RK4" timestep="$timestep" gravity="0 0 -$gravity">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <body name="rail" euler="0 $downhill 0">
      <geom type="capsule" fromto="-$rail_end 0 0 $rail_end 0 0" size="0.012" rgba="0.6 0.62 0.66 1"/>
      <geom type="box" pos="-$rail_end 0 0" size="0.02 0.05 0.09" rgba="0.35 0.37 0.4 1"/>
      <geom type="box" pos="$rail_end 0 0" size="0.02 0.05 0.09" rgba="0.35 0.37 0.4 1"/>
      <body name="cart">
        <joint name="x" type="slide" axis="1 0 0" range="-$rail $rail" damping="$cart_friction"/>
        <inertial pos="0 0 0" mass="$cart_mass" diaginertia="0.01 0.01 0.01"/>
        <geom type="box" size="0.15 0.05 0.07" rgba="0.16 0.4 0.68 1"/>
        <body name="pole" euler="0 $tilt 0">
          <joint name="theta" type="hinge" axis="0 1 0" damping="$hinge_friction"/>
          <inertial pos="0 0 $pole_centre" mass="$pole_mass" diaginertia="$pole_inertia $pole_inertia 1e-9"/>
          <geom type="capsule" fromto="0 0 0 0 0 $pole_length" size="0.025" rgba="0.9 0.45 0.13 1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x"/>
  </actuator>
</mujoco>
