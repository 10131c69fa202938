<mujoco model="arm">
  <compiler angle="radian"/>
  <option integrator="RK4" timestep="$timestep" gravity="0 0 -$gravity">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <geom type="box" pos="0 0 -0.34" size="0.09 0.09 0.04" rgba="0.35 0.37 0.4 1"/>
    <body pos="0 0 -0.3">$bodies</body>
  </worldbody>
  <actuator>$motors</actuator>
</mujoco>
