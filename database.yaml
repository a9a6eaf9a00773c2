AWSTemplateFormatVersion: "2010-09-09"
Description: A network and a Postgres for billonce. Each output is the main stack's parameter of that name.

# It is a stack of its own, so that no change to the functions can touch the ledger.
Parameters:
  AccountPlan: {Type: String, Default: paid, AllowedValues: [paid, free], Description: "AWS's Free plan limits RDS, so free overrides InstanceClass, BackupDays and MultiAz"}
  InstanceClass: {Type: String, Default: db.t4g.small}
  EngineVersion: {Type: String, Default: "17", Description: A major version of Postgres}
  BackupDays: {Type: Number, Default: 14, MinValue: 1, MaxValue: 35, Description: How far back the database can be restored}
  MultiAz: {Type: String, Default: "false", AllowedValues: ["true", "false"], Description: "A standby in a second zone, at twice the price"}
  DeletionProtection: {Type: String, Default: "true", AllowedValues: ["true", "false"]}
  NetworkPrefix: {Type: String, Default: "10.42", AllowedPattern: '\d{1,3}\.\d{1,3}', Description: The first half of each address in the VPC}

Conditions:
  IsFreePlan: !Equals [!Ref AccountPlan, free]

Resources:
  Vpc:
    Type: AWS::EC2::VPC
    Properties: {CidrBlock: !Sub "${NetworkPrefix}.0.0/16", EnableDnsSupport: true, EnableDnsHostnames: true, Tags: [{Key: Name, Value: !Ref AWS::StackName}]}
  PublicSubnet:
    Type: AWS::EC2::Subnet
    Properties: {VpcId: !Ref Vpc, CidrBlock: !Sub "${NetworkPrefix}.0.0/24", AvailabilityZone: !Select [0, !GetAZs ""]}
  FirstSubnet:
    Type: AWS::EC2::Subnet
    Properties: {VpcId: !Ref Vpc, CidrBlock: !Sub "${NetworkPrefix}.1.0/24", AvailabilityZone: !Select [0, !GetAZs ""]}
  SecondSubnet:
    Type: AWS::EC2::Subnet
    Properties: {VpcId: !Ref Vpc, CidrBlock: !Sub "${NetworkPrefix}.2.0/24", AvailabilityZone: !Select [1, !GetAZs ""]}

  # The functions reach Stripe and Monte Carlo through one gateway. If its zone fails, billing waits.
  InternetGateway: {Type: AWS::EC2::InternetGateway}
  GatewayAttachment: {Type: AWS::EC2::VPCGatewayAttachment, Properties: {VpcId: !Ref Vpc, InternetGatewayId: !Ref InternetGateway}}
  NatAddress: {Type: AWS::EC2::EIP, DependsOn: GatewayAttachment, Properties: {Domain: vpc}}
  NatGateway: {Type: AWS::EC2::NatGateway, Properties: {SubnetId: !Ref PublicSubnet, AllocationId: !GetAtt NatAddress.AllocationId}}
  PublicRoutes: {Type: AWS::EC2::RouteTable, Properties: {VpcId: !Ref Vpc}}
  PrivateRoutes: {Type: AWS::EC2::RouteTable, Properties: {VpcId: !Ref Vpc}}
  PublicRouteOut:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties: {RouteTableId: !Ref PublicRoutes, DestinationCidrBlock: 0.0.0.0/0, GatewayId: !Ref InternetGateway}
  PrivateRouteOut:
    Type: AWS::EC2::Route
    Properties: {RouteTableId: !Ref PrivateRoutes, DestinationCidrBlock: 0.0.0.0/0, NatGatewayId: !Ref NatGateway}
  PublicSubnetRoutes: {Type: AWS::EC2::SubnetRouteTableAssociation, Properties: {SubnetId: !Ref PublicSubnet, RouteTableId: !Ref PublicRoutes}}
  FirstSubnetRoutes: {Type: AWS::EC2::SubnetRouteTableAssociation, Properties: {SubnetId: !Ref FirstSubnet, RouteTableId: !Ref PrivateRoutes}}
  SecondSubnetRoutes: {Type: AWS::EC2::SubnetRouteTableAssociation, Properties: {SubnetId: !Ref SecondSubnet, RouteTableId: !Ref PrivateRoutes}}
  # It is free, and keeps usage files out of the gateway's charge for traffic.
  S3Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties: {VpcId: !Ref Vpc, ServiceName: !Sub "com.amazonaws.${AWS::Region}.s3", RouteTableIds: [!Ref PrivateRoutes]}

  FunctionsGroup:
    Type: AWS::EC2::SecurityGroup
    Properties: {VpcId: !Ref Vpc, GroupDescription: The functions of billonce. Nothing may connect to them}
  DatabaseGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      VpcId: !Ref Vpc
      GroupDescription: Admits only the functions of billonce
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 5432, ToPort: 5432, SourceSecurityGroupId: !Ref FunctionsGroup}]

  # Not rotated by RDS: a function keeps a secret for five minutes, and `pause` must always log in.
  OwnerLogin:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      GenerateSecretString: {SecretStringTemplate: '{"username": "billonce_owner"}', GenerateStringKey: password, ExcludePunctuation: true}
  DatabaseSubnets:
    Type: AWS::RDS::DBSubnetGroup
    Properties: {DBSubnetGroupDescription: !Ref AWS::StackName, SubnetIds: [!Ref FirstSubnet, !Ref SecondSubnet]}
  DatabaseSettings:
    Type: AWS::RDS::DBParameterGroup
    Properties: {Description: Refuses connections without TLS, Family: !Sub "postgres${EngineVersion}", Parameters: {rds.force_ssl: "1"}}
  Database:
    Type: AWS::RDS::DBInstance
    DeletionPolicy: Snapshot
    UpdateReplacePolicy: Snapshot
    Properties:
      Engine: postgres
      EngineVersion: !Ref EngineVersion
      AllowMajorVersionUpgrade: true # It takes effect only when EngineVersion changes.
      DBInstanceClass: !If [IsFreePlan, db.t4g.micro, !Ref InstanceClass]
      DBName: billonce
      MasterUsername: billonce_owner
      MasterUserPassword: !Sub "{{resolve:secretsmanager:${OwnerLogin}:SecretString:password}}"
      DBParameterGroupName: !Ref DatabaseSettings
      DBSubnetGroupName: !Ref DatabaseSubnets
      VPCSecurityGroups: [!Ref DatabaseGroup]
      PubliclyAccessible: false
      MultiAZ: !If [IsFreePlan, false, !Ref MultiAz]
      StorageType: gp3
      AllocatedStorage: "20"
      MaxAllocatedStorage: !If [IsFreePlan, !Ref AWS::NoValue, 200]
      StorageEncrypted: true
      DeletionProtection: !Ref DeletionProtection
      BackupRetentionPeriod: !If [IsFreePlan, 1, !Ref BackupDays]
      DeleteAutomatedBackups: false
      CopyTagsToSnapshot: true
      # In UTC, and far from the monthly run at 02:00.
      PreferredBackupWindow: 18:00-19:00
      PreferredMaintenanceWindow: sun:20:00-sun:21:00

Outputs:
  DatabaseHost: {Value: !GetAtt Database.Endpoint.Address}
  DatabasePort: {Value: !GetAtt Database.Endpoint.Port}
  DatabaseName: {Value: billonce}
  DatabaseSslMode: {Value: verify-full}
  DatabaseOwnerSecretArn: {Value: !Ref OwnerLogin}
  SubnetIds: {Value: !Sub "${FirstSubnet},${SecondSubnet}"}
  SecurityGroupIds: {Value: !Ref FunctionsGroup}
