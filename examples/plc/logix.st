(* Monitor the daemon, and write the cyclic commands. *)
Linesvc_AliveMs := Linesvc_AliveMs - Linesvc_ElapsedMs;
IF Linesvc_Rx[0] <> Linesvc_LastHeartbeat THEN
    Linesvc_LastHeartbeat := Linesvc_Rx[0];
    Linesvc_AliveMs := 1000;
ELSIF Linesvc_AliveMs < 0 THEN
    Linesvc_AliveMs := 0;
END_IF;
Linesvc_Ready := Linesvc_AliveMs > 0 AND (Linesvc_Rx[1] MOD 2 = 1) AND (Linesvc_Rx[1] / 4 MOD 2 = 1);
Linesvc_Shadow := Linesvc_AliveMs > 0 AND (Linesvc_Rx[1] / 2 MOD 2 = 1);
Linesvc_Tx[0] := Linesvc_Rx[5];
Linesvc_Tx[1] := 1;
Linesvc_Tx[2] := Linesvc_Tx[2] MOD 30000 + 1;
Linesvc_Tx[3] := Linesvc_Recipe;
Linesvc_Tx[6] := Linesvc_Lot / 65536;
Linesvc_Tx[7] := (Linesvc_Lot MOD 65536 + 32768) MOD 65536 - 32768;

(* Trigger. Each part starts as not passed. *)
IF Linesvc_NewestAgeMs < 60000 THEN
    Linesvc_NewestAgeMs := Linesvc_NewestAgeMs + Linesvc_ElapsedMs;
END_IF;
IF Linesvc_PartArrived THEN
    IF Linesvc_Tx[4] = 32767 THEN
        Linesvc_Tx[4] := -32768;
    ELSE
        Linesvc_Tx[4] := Linesvc_Tx[4] + 1;
    END_IF;
    Linesvc_Newest := (Linesvc_Newest + 1) MOD 64;
    Linesvc_NewestAgeMs := 0;
    Linesvc_PartId[Linesvc_Newest] := Linesvc_Tx[4];
    Linesvc_PartRecipe[Linesvc_Newest] := Linesvc_Recipe;
    IF Linesvc_Recipe = 0 THEN
        Linesvc_PartRecipe[Linesvc_Newest] := Linesvc_Rx[9];
    END_IF;
    Linesvc_PartDistance[Linesvc_Newest] := 0;
    Linesvc_PartLane[Linesvc_Newest] := 0;
    Linesvc_PartPassed[Linesvc_Newest] := 0;
    Linesvc_PartTriggered[Linesvc_Newest] := Linesvc_HardwareTrigger;
    Linesvc_PartInTransit[Linesvc_Newest] := 1;
ELSIF Linesvc_Rx[7] = Linesvc_Tx[4] AND Linesvc_NewestAgeMs <= Linesvc_TriggerWindowMs THEN
    Linesvc_PartTriggered[Linesvc_Newest] := 1;
END_IF;

(* Read the number first and acknowledge it last: the result cannot change between the two. *)
Linesvc_ResultNumber := Linesvc_Rx[13];
IF Linesvc_ResultNumber <> 0 AND Linesvc_ResultNumber <> Linesvc_Tx[5] THEN
    IF (Linesvc_Rx[19] MOD 2 = 1) AND NOT (Linesvc_Rx[19] / 2 MOD 2 = 1) THEN
        FOR Linesvc_Slot := 0 TO 63 DO
            IF Linesvc_PartTriggered[Linesvc_Slot] AND Linesvc_PartId[Linesvc_Slot] = Linesvc_Rx[17]
                AND Linesvc_PartRecipe[Linesvc_Slot] = Linesvc_Rx[21] THEN
                Linesvc_PartPassed[Linesvc_Slot] := Linesvc_Rx[18] = 1;
                Linesvc_PartLane[Linesvc_Slot] := Linesvc_Rx[20];
            END_IF;
        END_FOR;
    END_IF;
    Linesvc_Tx[5] := Linesvc_ResultNumber;
END_IF;

(* The gate. A passed part is released only while the line is ready. *)
Linesvc_AtGate := 0;
Linesvc_Release := 0;
Linesvc_Lane := 0;
FOR Linesvc_Slot := 0 TO 63 DO
    IF Linesvc_PartInTransit[Linesvc_Slot] THEN
        Linesvc_PartDistance[Linesvc_Slot] := Linesvc_PartDistance[Linesvc_Slot] + Linesvc_BeltAdvance;
        IF Linesvc_PartDistance[Linesvc_Slot] >= Linesvc_GateDistance AND NOT Linesvc_AtGate THEN
            Linesvc_PartInTransit[Linesvc_Slot] := 0;
            Linesvc_AtGate := 1;
            Linesvc_Release := Linesvc_PartPassed[Linesvc_Slot] AND Linesvc_Ready;
            IF Linesvc_Ready THEN
                Linesvc_Lane := Linesvc_PartLane[Linesvc_Slot];
            END_IF;
        END_IF;
    END_IF;
END_FOR;
