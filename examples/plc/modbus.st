FUNCTION_BLOCK Inspection
VAR_INPUT
    ElapsedMs : DINT;               (* Time since the previous scan *)
    BeltAdvance : DINT;             (* Encoder counts since the previous scan, or else ElapsedMs *)
    GateDistance : DINT;            (* From the camera to the gate, in the unit of BeltAdvance *)
    PartArrived : BOOL;             (* For one scan: a part has reached the camera *)
    HardwareTrigger : BOOL;         (* The part sensor is wired to the camera too *)
    TriggerWindowMs : DINT;         (* With a software trigger: the time in view, less fire_within_ms *)
    Recipe : INT;                   (* 0 leaves the recipe to the operator *)
    Lot : DINT;                     (* 0 leaves the lot to the operator *)
    Rx : ARRAY[0..39] OF INT;       (* Read from register 300 *)
END_VAR
VAR_OUTPUT
    Ready : BOOL;
    Shadow : BOOL;                  (* Not sorting: bypass the ejector *)
    AtGate : BOOL;                  (* For one scan, with Release and Lane *)
    Release : BOOL;
    Lane : INT;                     (* 0: no valid result, so recheck the part *)
    Tx : ARRAY[0..7] OF INT;        (* Write to register 200 *)
END_VAR
VAR
    AliveMs : DINT;
    NewestAgeMs : DINT;
    Newest : DINT;
    Slot : DINT;
    LastHeartbeat : INT;
    ResultNumber : INT;
    PartId : ARRAY[0..63] OF INT;
    PartRecipe : ARRAY[0..63] OF INT;
    PartLane : ARRAY[0..63] OF INT;
    PartDistance : ARRAY[0..63] OF DINT;
    PartInTransit : ARRAY[0..63] OF BOOL;
    PartTriggered : ARRAY[0..63] OF BOOL;
    PartPassed : ARRAY[0..63] OF BOOL;
END_VAR

(* Monitor the daemon, and write the cyclic commands. *)
AliveMs := AliveMs - ElapsedMs;
IF Rx[0] <> LastHeartbeat THEN
    LastHeartbeat := Rx[0];
    AliveMs := 1000;
ELSIF AliveMs < 0 THEN
    AliveMs := 0;
END_IF;
Ready := AliveMs > 0 AND (Rx[1] MOD 2 = 1) AND (Rx[1] / 4 MOD 2 = 1);
Shadow := AliveMs > 0 AND (Rx[1] / 2 MOD 2 = 1);
Tx[0] := Rx[5];
Tx[1] := 1;
Tx[2] := Tx[2] MOD 30000 + 1;
Tx[3] := Recipe;
Tx[6] := DINT_TO_INT(Lot / 65536);
Tx[7] := DINT_TO_INT((Lot MOD 65536 + 32768) MOD 65536 - 32768);

(* Trigger. Each part starts as not passed. *)
IF NewestAgeMs < 60000 THEN
    NewestAgeMs := NewestAgeMs + ElapsedMs;
END_IF;
IF PartArrived THEN
    IF Tx[4] = 32767 THEN
        Tx[4] := -32768;
    ELSE
        Tx[4] := Tx[4] + 1;
    END_IF;
    Newest := (Newest + 1) MOD 64;
    NewestAgeMs := 0;
    PartId[Newest] := Tx[4];
    PartRecipe[Newest] := Recipe;
    IF Recipe = 0 THEN
        PartRecipe[Newest] := Rx[9];
    END_IF;
    PartDistance[Newest] := 0;
    PartLane[Newest] := 0;
    PartPassed[Newest] := FALSE;
    PartTriggered[Newest] := HardwareTrigger;
    PartInTransit[Newest] := TRUE;
ELSIF Rx[7] = Tx[4] AND NewestAgeMs <= TriggerWindowMs THEN
    PartTriggered[Newest] := TRUE;
END_IF;

(* Read the number first and acknowledge it last: the result cannot change between the two. *)
ResultNumber := Rx[13];
IF ResultNumber <> 0 AND ResultNumber <> Tx[5] THEN
    IF (Rx[19] MOD 2 = 1) AND NOT (Rx[19] / 2 MOD 2 = 1) THEN
        FOR Slot := 0 TO 63 DO
            IF PartTriggered[Slot] AND PartId[Slot] = Rx[17]
                AND PartRecipe[Slot] = Rx[21] THEN
                PartPassed[Slot] := Rx[18] = 1;
                PartLane[Slot] := Rx[20];
            END_IF;
        END_FOR;
    END_IF;
    Tx[5] := ResultNumber;
END_IF;

(* The gate. A passed part is released only while the line is ready. *)
AtGate := FALSE;
Release := FALSE;
Lane := 0;
FOR Slot := 0 TO 63 DO
    IF PartInTransit[Slot] THEN
        PartDistance[Slot] := PartDistance[Slot] + BeltAdvance;
        IF PartDistance[Slot] >= GateDistance AND NOT AtGate THEN
            PartInTransit[Slot] := FALSE;
            AtGate := TRUE;
            Release := PartPassed[Slot] AND Ready;
            IF Ready THEN
                Lane := PartLane[Slot];
            END_IF;
        END_IF;
    END_IF;
END_FOR;
END_FUNCTION_BLOCK
