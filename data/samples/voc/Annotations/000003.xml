<annotation>
  <filename>000003.png</filename>
  <size><width>64</width><height>48</height><depth>3</depth></size>
</annotation>
