<!-- What the wrapper is compiled and run with. Maven only fetches these; see toolchain.py. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>mobileflower</groupId>
  <artifactId>wrapper-tests</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.jetbrains.kotlin</groupId>
      <artifactId>kotlin-compiler</artifactId>
      <version>2.5.0</version>
    </dependency>
  </dependencies>
</project>
