package nodecheck

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // The host may have no zones.
)

// legacyZones are the names that Debian keeps in the package tzdata-legacy.
const legacyZones = `
Africa/Asmera America/Argentina/ComodRivadavia America/Buenos_Aires America/Catamarca America/Cordoba America/Fort_Wayne
America/Godthab America/Indianapolis America/Jujuy America/Knox_IN America/Louisville America/Mendoza America/Rosario
Antarctica/South_Pole Asia/Ashkhabad Asia/Calcutta Asia/Choibalsan Asia/Chungking Asia/Dacca Asia/Katmandu Asia/Macao
Asia/Rangoon Asia/Saigon Asia/Thimbu Asia/Ujung_Pandang Asia/Ulan_Bator Atlantic/Faeroe Australia/ACT Australia/LHI
Australia/NSW Australia/North Australia/Queensland Australia/South Australia/Tasmania Australia/Victoria Australia/West
Brazil/* CET CST6CDT Canada/* Chile/* Cuba EET EST EST5EDT Egypt Eire Europe/Kiev Europe/Uzhgorod Europe/Zaporozhye GB
GB-Eire GMT+0 GMT-0 GMT0 Greenwich HST Hongkong Iceland Iran Israel Jamaica Japan Kwajalein Libya MET MST MST7MDT
Mexico/* NZ NZ-CHAT Navajo PRC PST8PDT Pacific/Enderbury Pacific/Ponape Pacific/Truk Poland Portugal ROC ROK Singapore
Turkey UCT US/* Universal W-SU WET Zulu`

func (c *checker) checkTimeZone() {
	file, _ := c.file("/etc/localtime")
	_, zone, isZone := strings.Cut(file.Link, "usr/share/zoneinfo/")
	if !isZone {
		return
	}
	isLegacy := listed(legacyZones, zone) || listed(legacyZones, path.Dir(zone)+"/*")
	lacksLegacy := c.image.Resolved && !c.image.isRPM() && !slices.Contains(c.image.Packages, "tzdata-legacy")
	switch _, err := time.LoadLocation(zone); {
	case err != nil:
		c.refuse(file.Place, fmt.Sprintf("there is no time zone %.100q, so the node would use UTC", zone),
			"pick one that 'timedatectl list-timezones' shows")
	case isLegacy && lacksLegacy:
		c.refuse(file.Place, "this image lacks tzdata-legacy, which has the time zone "+zone+", so the node would use UTC",
			"use the zone's current name, such as America/New_York for US/Eastern; or run 'imgbuild lock' and build the image again")
	}
}
