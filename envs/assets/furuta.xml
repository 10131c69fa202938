<mujoco model="furuta">
  <compiler angle="radian"/>
  <option integrator="RK4" timestep="$timestep" gravity="0 0 -$gravity">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <geom type="box" pos="0 0 -0.07" size="0.03 0.03 0.06" rgba="0.6 0.62 0.66 1"/>
    <body name="arm" euler="0 0 -1.2">
      <joint name="arm" type="hinge" axis="0 0 1" damping="$arm_friction"/>
      <inertial pos="$arm_centre 0 0" mass="$arm_mass" diaginertia="1e-14 $arm_inertia $arm_inertia"/>
      <geom type="capsule" fromto="0 0 0 $arm_length 0 0" size="0.004" rgba="0.16 0.4 0.68 1"/>
      <body name="pole" pos="$arm_length 0 0">
        <joint name="theta" type="hinge" axis="-1 0 0" damping="$hinge_friction"/>
        <inertial pos="0 0 $pole_centre" mass="$pole_mass" diaginertia="$pole_inertia $pole_inertia 1e-14"/>
        <geom type="capsule" fromto="0 0 0 0 0 $pole_length" size="0.005" rgba="0.9 0.45 0.13 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="arm"/>
  </actuator>
</mujoco>
