<mujoco model="chain">
  <compiler angle="radian"/>
  <option integrator="RK4" timestep="$timestep" gravity="0 0 -$gravity">
    <flag contact="disable"/>
  </option>
  <worldbody>$bodies</worldbody>
  <actuator>$motors</actuator>
</mujoco>
