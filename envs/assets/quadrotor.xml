<mujoco model="quadrotor">
  <option integrator="RK4" timestep="$timestep" gravity="0 0 -$gravity">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <geom type="box" pos="0 0 -$room" size="$room $room 0.01" rgba="0.9 0.91 0.93 1"/>
    <body name="frame">
      <freejoint/>
      <inertial pos="0 0 0" mass="$mass" diaginertia="$roll $pitch $yaw"/>
      <geom type="capsule" fromto="-$arm 0 0 $arm 0 0" size="0.015" rgba="0.35 0.37 0.4 1"/>
      <geom type="capsule" fromto="0 -$arm 0 0 $arm 0" size="0.015" rgba="0.35 0.37 0.4 1"/>
      <geom type="box" pos="0 $arm 0.03" size="0.07 0.07 0.005" rgba="0.16 0.4 0.68 1"/>
      <geom type="box" pos="-$arm 0 0.03" size="0.07 0.07 0.005" rgba="0.16 0.4 0.68 1"/>
      <geom type="box" pos="$arm 0 0.03" size="0.07 0.07 0.005" rgba="0.9 0.45 0.13 1"/>
      <geom type="box" pos="0 -$arm 0.03" size="0.07 0.07 0.005" rgba="0.16 0.4 0.68 1"/>
      <site name="front" pos="$arm 0 0"/>
      <site name="left" pos="0 $arm 0"/>
      <site name="back" pos="-$arm 0 0"/>
      <site name="right" pos="0 -$arm 0"/>
    </body>
  </worldbody>
  <actuator>
    <motor site="front" gear="0 0 1 0 0 $twist"/>
    <motor site="left" gear="0 0 1 0 0 -$twist"/>
    <motor site="back" gear="0 0 1 0 0 $twist"/>
    <motor site="right" gear="0 0 1 0 0 -$twist"/>
  </actuator>
</mujoco>
