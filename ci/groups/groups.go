package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// groupLimit is the most that a group of several tests may take on two cores. Split one that takes longer.
const groupLimit = 45 * time.Minute

// A test is named as FOLDER/FUNCTION or FOLDER/FUNCTION/SUBTEST, where FOLDER is under ci/.
type test string

// race stands for "make race".
const race test = "race"

func (t test) folder() string {
	folder, _, _ := strings.Cut(string(t), "/")
	return folder
}

func (t test) name() string {
	_, name, _ := strings.Cut(string(t), "/")
	return name
}

func (t test) isBenchmark() bool { return strings.HasPrefix(t.name(), "Benchmark") }

type group struct {
	name  string
	tests []test
}

// groups has each slow test once. Those without a VM come first, as they find most faults soonest.
// A test with an emulated control plane has a group to itself, as that alone can take 20 minutes to be Ready.
var groups = []group{
	{"race", []test{race}},
	{"build", []test{
		"builder/TestInterruptedBuildsLeaveNothingAndTwoShareTheCache",
		"e2e/TestPlainUserBuildsEveryFormatOffline",
		"e2e/TestBuildsAreReproducible",
		"dist/TestPlainUserBuildsWithEachInstallation",
		"rpm/TestRealDNFInstallsThePayload",
		"upgrade/TestUnchangedRebuildShipsNothing",
		"rollout/TestBmaptoolTakesTheBlockMap",
		"lab/TestBoxAndItsCatalogue",
		"builder/TestUpdateTakesOlderPackagesOnlyWhenAllowed",
		"builder/TestGrypeFindsAdvisoriesInTheSBOM",
	}},
	{"node", []test{
		"builder/TestAccountsFollowTheRelease",
		"builder/TestEachNodeMakesItsOwnNamesAndKeysOnce",
		"builder/TestNodeResolvesDotLocalAndKnowsLegacyTimeZones",
		"builder/TestPodsStopBeforeTheNodeReboots",
		"cluster/TestShippedImageRunsByItsTagAndBothDigests",
		"cluster/TestUsersFilesTakeEffect",
	}},
	{"cluster", []test{
		"cluster/TestOperating",
		"cluster/TestApplying",
		"cluster/TestSettingsReachARunningNode",
		"rollout/TestStatusPageInChromium",
		"rollout/TestStatusPageNamesTheNextStep",
	}},
	{"network", []test{
		"e2e/TestTheNetworkStepsAsideForAnAddOn",
		"e2e/TestAddOnsWithOtherEndpoints",
		"builder/TestClusterBehindFirewalls",
		"ha/TestWorkerJoinsByMDNSName",
	}},
	{"apps", []test{
		"apps/TestAddOns",
		"apps/TestTheAddOnsReachAReleasedCluster",
		"lab/TestTheExampleInALab",
	}},
	{"apps-data-disk", []test{"apps/TestVolumesOnADataDisk"}},
	{"apps-one-box", []test{"apps/TestTheExampleOnOneBoxThroughAnUpgrade"}},
	{"controlplanes", []test{
		"ha/TestGrowingAndChanging",
		"ha/TestRemovingMembers",
		"ha/TestFoundingByOrder",
		"ha/TestNoControlPlaneServesWithLess",
	}},
	{"restore", []test{
		"ha/TestRestore",
		"enrolment/TestDenialsOutlastARestore",
		"baddays/TestRestoringTwice",
		"baddays/TestAReimagedControlPlane",
	}},
	{"settings", []test{
		"daytwo/TestSettingsReachRunningNodes",
		"daytwo/TestLogsAndRebootsGoThroughTheAPI",
		"daytwo/TestAWrongGatewayIsTakenBack",
	}},
	{"backups", []test{
		"daytwo/TestALostControlPlaneComesBackFromAWorkersCopy",
		"daytwo/TestBackupsGoToAFolderAndToS3",
	}},
	{"renumbering", []test{
		"daytwo/TestASiteMovesToAnotherSubnetWithItsData",
		"daytwo/TestThreeControlPlanesMoveAndKeepTheirQuorum",
	}},
	{"edits-by-stick", []test{"daytwo/TestAnApplicationGoesToItsNextVersionByStick"}},
	{"keys", []test{
		"ha/TestUsersAndTheirLimits",
		"ha/TestSecretsOfAReleasedClusterAreEncrypted",
		"ha/TestThreeControlPlanesBeginToEncrypt",
		"ha/TestRotatingTheReleaseKey",
	}},
	{"rotation", []test{
		"ha/TestRotatingTheCAsUnderAWorkload",
		"ha/TestRotatingTheCAsOfThreeControlPlanes",
	}},
	{"healing", []test{
		"baddays/TestEachFaultIsNamed",
		"baddays/TestNodesHeal",
		"baddays/TestVarFills",
		"baddays/TestEtcdFills",
		"baddays/TestAgentIsKilledInMidJoin",
		"baddays/TestPlantedSecretsAreFoundNowhere",
	}},
	{"iso", []test{
		"e2e/TestISOWithSecureBootAndLateStick",
		"e2e/TestLiveWorkerInOneGigabyte",
		"e2e/TestFailingIgnitionShowsTheCauseAndNoSecret",
	}},
	{"two-vms", []test{"e2e/TestTwoVMs"}},
	{"disks", []test{
		"e2e/TestDiskJoinsKubeadmClusterAndReboots",
		"e2e/TestInterruptedFirstBootAndBootMenu",
		"e2e/TestOVADiskBootsAndJoins",
		"e2e/TestClusterAPIUserDataJoins",
	}},
	{"install", []test{
		"rollout/TestISOInstallsToOneDiskOfTwo",
		"rollout/TestFlashedDisksBecomeDistinctNodes",
	}},
	{"netboot", []test{
		"rollout/TestIPXETriesEachStepOfServeAgain",
		"rollout/TestDisklessWorkerByHTTPBoot",
		"rollout/TestPXEImageBehindDnsmasq",
	}},
	{"netboot-install", []test{"rollout/TestEmptyMachinesInstallFromTheNetworkOnce"}},
	{"lab-qemu", []test{"lab/TestQEMULabWithoutRoot"}},
	{"lab-libvirt", []test{"lab/TestLibvirtLab"}},
	{"lab-vagrant", []test{"lab/TestVagrantUp"}},
	{"pools", []test{
		"lab/TestVSpherePool",
		"lab/TestLibvirtPool",
	}},
	{"rehearse-join", []test{
		"baddays/TestRehearsal/clock-ahead",
		"baddays/TestRehearsal/clock-behind",
		"baddays/TestRehearsal/late-stick",
		"baddays/TestRehearsal/expired-token",
		"baddays/TestRehearsalOfAnImageThatCannotJoin",
	}},
	{"rehearse-network", []test{
		"baddays/TestRehearsal/second-nic",
		"baddays/TestRehearsal/small-mtu",
		"baddays/TestRehearsal/packet-loss",
		"baddays/TestRehearsal/api-down",
	}},
	{"rehearse-disk", []test{
		"baddays/TestRehearsal/expired-certificate",
		"baddays/TestRehearsal/power-cut",
		"baddays/TestRehearsal/cloned-disk",
		"baddays/TestRehearsal/broken-upgrade",
	}},
	{"rehearse-sealed", []test{
		"baddays/TestRehearsal/stolen-disk",
		"baddays/TestRehearsal/firmware-update",
	}},
	{"earlier-versions", []test{
		"upgrade/TestEarlierVersionsCompile",
		"upgrade/TestReleasedLockBuildsWithItsKubernetes",
	}},
	{"etcd-steps", []test{"ha/TestThreeControlPlanesTakeEachEtcdStep"}},
	{"upgrade-released", []test{"upgrade/TestReleasedClusterGoesToTheDefaultKubernetes"}},
	{"upgrade-broken", []test{"upgrade/TestBrokenReleasesRollBack"}},
	{"upgrade-hang", []test{"upgrade/TestReleaseThatHangsInTheInitramfsRollsBack"}},
	{"upgrade-power", []test{"upgrade/TestPowerCutsAndAnUpgradeByStick"}},
	{"sealed-worker", []test{"sealed/TestSealedWorker"}},
	{"sealed-one-box", []test{"sealed/TestSealedOneBox"}},
	{"sealed-thief", []test{"sealed/TestAThiefCannotUnlockAndTheOwnerCan"}},
	{"sealed-first-boot", []test{
		"sealed/TestPowerCutsDuringTheEncryption",
		"sealed/TestASealedImageNeverFallsBackToPlain",
	}},
	{"sealed-netboot", []test{
		"rollout/TestSealedWorkerInstallsFromServe",
		"rollout/TestSealedPXEImageBehindDnsmasq",
	}},
	{"cards", []test{
		"hardware/TestABondByNameFetchesARemoteConfig",
		"hardware/TestAUSBCardIsPassedOver",
		"hardware/TestTwoCardsAreRankedAndOneWithoutFirmwareIsNamed",
		"hardware/TestANodeJoinsOverWiFi",
	}},
	{"firmware", []test{
		"hardware/TestA4KnDiskInstallsAndBootsFromItsOwnEntry",
		"hardware/TestADiskKeepsItsBootFlagOnBIOS",
		"upgrade/TestABootLoaderUpdateSurvivesAPowerCut",
	}},
	{"arm64-build", []test{
		"builder/TestOneLockHasBothArchitectures",
		"builder/TestWhatIsForAnotherArchitectureIsRefusedAtOnce",
		"e2e/TestARM64BuildsAreReproducible",
		"hardware/TestTheRaspberryPiCardHasItsFirmware",
	}},
	{"arm64-worker", []test{
		"hardware/TestAnARM64WorkerJoinsAnAMD64Cluster",
		"rollout/TestAnARM64GuestInstallsFromServeAndTakesARelease",
		"baddays/TestRehearsalOfAnARM64ISO",
	}},
	{"arm64-qemu", []test{"lab/TestAnARM64ControlPlaneIsReadyInAQEMULab"}},
	{"arm64-libvirt", []test{"lab/TestAnARM64ControlPlaneIsReadyInALibvirtLab"}},
	{"benchmarks", []test{
		"daytwo/BenchmarkSites",
		"enrolment/BenchmarkEnrolment",
		"lab/BenchmarkNamespaceLab",
		"policy/BenchmarkPolicyChange",
		"rollout/BenchmarkFlash",
		"rollout/BenchmarkServe",
		"upgrade/BenchmarkAgentDelta",
	}},
}

// choose narrows all to the groups with those names, if any, and to the tests that match pattern.
func choose(all []group, names []string, pattern string) ([]group, error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("RUN is not a regular expression: %w", err)
	}
	var known []string
	var chosen []group
	for _, g := range all {
		known = append(known, g.name)
		if len(names) > 0 && !slices.Contains(names, g.name) {
			continue
		}
		g.tests = slices.DeleteFunc(slices.Clone(g.tests), func(t test) bool {
			return !wanted.MatchString(t.name()) && !wanted.MatchString(string(t))
		})
		if len(g.tests) > 0 {
			chosen = append(chosen, g)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no group %q: use %s", name, strings.Join(known, ", "))
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no test matches %q: 'make e2e-table' lists them", pattern)
	}
	return chosen, nil
}
